gap: ''
# ICU returns these words in Thai.
corrections: {ศูนย์: ສູນ, ร้อย: ຮ້ອຍ, พัน: ພັນ, หมื่น: ໝື່ນ, แสน: ແສນ, ล้าน: ລ້ານ, จุด: ຈຸດ, ลบ: ລົບ}
